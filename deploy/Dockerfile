# From the repository's root: docker build -f deploy/Dockerfile -t roundsman .
FROM python:3.11-slim-bookworm AS build
# For a model at a cloud, add its extra: --build-arg EXTRAS=fleet,bedrock
ARG EXTRAS=fleet
WORKDIR /source
COPY . .
RUN python -m venv /opt/roundsman \
    && /opt/roundsman/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /var/lib/roundsman roundsman \
    && install -d -o roundsman -g roundsman /var/lib/roundsman /var/lib/roundsman/archive
COPY --from=build /opt/roundsman /opt/roundsman
ENV PATH=/opt/roundsman/bin:$PATH ROUNDSMAN_HOME=/var/lib/roundsman
USER 10001:10001
WORKDIR /app
EXPOSE 8484 8485
# tini reaps the processes that tools leave behind.
ENTRYPOINT ["tini", "--", "roundsman"]
CMD ["--help"]
