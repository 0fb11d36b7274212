# The floor: what can be learnt without sight.
name: blind
sensors: []
optional: [vector]
