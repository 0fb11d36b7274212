name: both
sensors: [image, rays]
optional: [vector]
