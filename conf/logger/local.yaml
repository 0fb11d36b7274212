# The files in the run folder, which every other logger writes too.
kind: local
