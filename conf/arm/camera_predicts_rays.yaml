# Privileged: while it learns, the camera's features must also tell what the rays read.
name: camera_predicts_rays
sensors: [image]
optional: [vector]
teacher:
  method: predict
  sensors: [rays]
  weight: 5.0
