name: rays
sensors: [rays]
optional: [vector]
