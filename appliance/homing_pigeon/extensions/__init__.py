"""Third-party programs that add a sense or a transport: their manifests, review, sources and supervision."""

# How the runner tells a sense's program where its settings are, and gives it its key.
RUNTIME_VARIABLE = "HOMING_PIGEON_RUNTIME_CONFIG"
SECRET_VARIABLE = "HOMING_PIGEON_SENSOR_SECRET"
