# docs/deploying.md has the steps.
name: forkbot

services:
  forkbot:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        # On Linux it must be the owner of ./settings, to read the private .env there.
        USER_ID: ${FORKBOT_UID:-1000}
        BASE_IMAGE: ${FORKBOT_BASE_IMAGE:-debian:13-slim}
        PACKAGES: ${FORKBOT_PACKAGES:-}
    volumes:
      - home:/home/forkbot
      - ./settings:/home/forkbot/.config/forkbot
    restart: unless-stopped
    # The bot takes up to 15 s to save its runs, and Docker's default is 10.
    stop_grace_period: 30s
    # bubblewrap needs no capability here: it gets its own in the user namespace that it makes.
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges=true
      # Docker's filter refuses new namespaces and `pivot_root`.
      - seccomp=unconfined
      # Docker's profile refuses every mount.
      - apparmor=unconfined
      # Docker covers parts of /proc, and the kernel then refuses a sandbox a /proc of its own.
      - systempaths=unconfined

volumes:
  home:
