# @package env
# What all arena tasks share. A task's file lists this one in its defaults.
kind: arena
name: ???
num_worlds: 64
eval_worlds: 128
field_of_view: 100  # degrees, side to side
view_range: 20

camera:
  height: 36
  width: 36
  grayscale: false
  stacks: 1
  field_of_view: ${..field_of_view}
  view_range: ${..view_range}
  eye_height: 1.0

rays:
  per_direction: 7
  field_of_view: ${..field_of_view}  # twice Unity's Max Ray Degrees
  view_range: ${..view_range}
  radius: 0.25  # of the sphere that is cast; 0 for thin rays
  tags: null  # null: all of the task's
  stacks: 1
  alternating: true
  heights: [0.0]  # one fan for each, above the agent's centre
  end_heights: null  # null: level fans
