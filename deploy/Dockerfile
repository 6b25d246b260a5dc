# From source:             docker build -f deploy/Dockerfile -t copra .
# From a binary DIR/copra: docker build -f deploy/Dockerfile -t copra --target prebuilt DIR
#
# BASE_IMAGE needs bash, coreutils, and a glibc no older than the one that the binary was built on.
ARG BASE_IMAGE=debian:bookworm-slim
ARG RUST_IMAGE=rust:1-bookworm

FROM ${BASE_IMAGE} AS runtime
# A new volume takes the owner of the directory that it is mounted on.
RUN install -d -o 10001 -g 10001 /data /certs /authority /backups
USER 10001:10001
# A volume's root may hold lost+found.
ENV COPRA_DATA_DIR=/data/copra COPRA_HTTP_ADDR=0.0.0.0:4080
EXPOSE 4000 4001 4080 4100 4200
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/${COPRA_HTTP_ADDR##*:} && printf 'GET /ready HTTP/1.0\\r\\n\\r\\n' >&3 && read -r _ status _ <&3 && [[ $status == 200 ]]"]
ENTRYPOINT ["copra"]
CMD ["serve", "--mysql-addr=0.0.0.0:4000", "--grpc-addr=0.0.0.0:4001"]

# Before the stages that need RUST_IMAGE, since the classic builder builds all up to its target.
FROM runtime AS prebuilt
COPY copra /usr/local/bin/copra

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM runtime
COPY --from=build /out/bin/copra /usr/local/bin/copra
