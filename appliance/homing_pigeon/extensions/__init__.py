"""Third-party programs that add a sense or a transport: their manifests, review, sources and supervision."""
