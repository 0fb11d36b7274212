name: all
sensors: []
optional: [image, rays, vector, entities]
