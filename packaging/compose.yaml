# layover as a site's broker. docs/containers.md has the steps. Put the four variables in a file named .env beside this one.
# Write values there in single quotes, as DEVICE_PASSWORD='...', or Compose cuts them short at a $.
services:
  layover:
    image: layover:${LAYOVER_VERSION:?the tag that docker load printed}
    pull_policy: never
    restart: unless-stopped
    # Without this, {hostname} and a site's default name change with each new container.
    hostname: ${SITE:?a name for this site}
    environment:
      LAYOVER_UPSTREAM: ${UPSTREAM:?a URL such as mqtts://USER:PASSWORD@broker.example.com}
      LAYOVER_DEVICE_USER: device
      LAYOVER_DEVICE_PASSWORD: ${DEVICE_PASSWORD:?a long random password for the devices}
    ports:
      - "1883:1883"
    volumes:
      - data:/var/lib/layover
      # For routes, TLS or a user for each device. A layover.toml there takes the place of all LAYOVER_ variables.
      # - ./config:/etc/layover:ro
    # The image has this too, but not every engine reads it from an OCI image.
    healthcheck:
      test: ["CMD", "/usr/bin/layover", "health"]
      interval: 30s
      timeout: 10s
      start_period: 1m
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: json-file
      options: { max-size: 4m, max-file: "2" }

volumes:
  data:
