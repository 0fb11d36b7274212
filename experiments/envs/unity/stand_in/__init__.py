"""A stand-in for a Unity player: it speaks the real protocol, so trainers can be tried without Unity."""
