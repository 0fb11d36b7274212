# Privileged: its critic also reads the rays.
name: camera_ray_critic
sensors: [image]
optional: [vector]
teacher:
  method: critic
  sensors: [rays]
