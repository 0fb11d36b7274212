# A curriculum for env=arena/ramp, and a model for your own: the agent starts ever farther from the top.
curriculum:
  head_start:
    - name: on the ramp
      value: {sampler_type: uniform, min_value: 0.6, max_value: 1.0}
      completion_criteria: {measure: reward, threshold: 0.8, min_lesson_length: 100}
    - name: near its foot
      value: {sampler_type: uniform, min_value: 0.2, max_value: 0.7}
      completion_criteria: {measure: reward, threshold: 1.0, min_lesson_length: 100}
    - name: the whole way
      value: 0.0
