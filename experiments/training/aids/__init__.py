"""Learning aids: each is one module behind `interface.Aid`, and works with every trainer."""
