"""Unity ML-Agents scenes, builds and the Editor alike, over their gRPC protocol."""
