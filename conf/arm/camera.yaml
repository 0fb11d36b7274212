name: camera
sensors: [image]  # kinds, names or patterns
optional: [vector]  # the same in every arm, so that only sight differs
