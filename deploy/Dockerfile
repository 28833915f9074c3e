# Build it from the top of the checkout. It serves as the bot, and as a session's pod.
# The base may be any image of Debian 12, Ubuntu 24.04 or a later release, such as your CI's.
ARG BASE_IMAGE=debian:13-slim
FROM $BASE_IMAGE
USER root

# The sandboxes see this image's programs, so add here what your repositories need.
ARG PACKAGES=""
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs libseccomp2 make openssh-client python3-venv \
        tini tzdata $PACKAGES \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/forkbot
RUN /usr/bin/python3 -m venv /opt/forkbot \
    && /opt/forkbot/bin/pip install --no-cache-dir \
        --constraint /tmp/forkbot/deploy/constraints.txt '/tmp/forkbot[kubernetes]' \
    && install -m 755 /tmp/forkbot/deploy/container-start /opt/forkbot/bin/ \
    && rm -rf /tmp/forkbot

# A new volume takes its owner from the folder that it covers.
# Git refuses a repository of another user, and one mounted at /repo may seem to be root's.
# Ubuntu's images, among others, have a user 1000 already, whose home ssh would use.
ARG USER_ID=1000
RUN if taken=$(id -nu "$USER_ID" 2>/dev/null); then userdel "$taken"; fi \
    && useradd --uid "$USER_ID" --home-dir /home/forkbot forkbot \
    && install -d -o forkbot -m 700 \
        /home/forkbot /home/forkbot/.config /home/forkbot/.config/forkbot \
    && git config --system --add safe.directory /repo \
    && git config --system --add safe.directory /repo/.git

USER $USER_ID
ENV PATH=/opt/forkbot/bin:$PATH HOME=/home/forkbot LANG=C.UTF-8 USER=forkbot
WORKDIR /home/forkbot/.config/forkbot
# tini reaps the orphans of killed sandboxes, and passes SIGTERM to the bot alone.
ENTRYPOINT ["tini", "--", "container-start"]
CMD ["serve"]
