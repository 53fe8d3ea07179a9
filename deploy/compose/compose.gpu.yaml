# docker compose -f compose.yaml -f compose.gpu.yaml up --build. Needs the NVIDIA Container Toolkit.
services:
  tunery:
    build: {target: cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
