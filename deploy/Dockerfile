# From the root of a checkout:
#
#   docker build -f deploy/Dockerfile -t torchmem:cuda .
#   docker build -f deploy/Dockerfile -t torchmem:cpu --build-arg VARIANT=cpu .

FROM mambaorg/micromamba:2.3.2 AS micromamba

# Both stages are of one Debian release, so that the binary and the shim find the glibc that they were built for.
FROM golang:1.27-bookworm AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/torchmem ./cmd/torchmem \
 && scripts/notices.sh >/out/THIRD_PARTY_NOTICES
# cpu, or a CUDA release for which conda-forge has a build of that libtorch.
ARG VARIANT=cuda12.9
ARG LIBTORCH_VERSION=2.10
RUN deploy/install-libtorch.sh /out/torchmem "$VARIANT" "$LIBTORCH_VERSION" /opt/libtorch

FROM debian:bookworm-slim
# The shim finds libtorch by this path. CUDA's libraries are in it too; the container runtime adds the driver's.
COPY --from=build /opt/libtorch /opt/libtorch
COPY --from=build /out/torchmem /usr/local/bin/torchmem
COPY --from=build /src/LICENSE /out/THIRD_PARTY_NOTICES /usr/share/doc/torchmem/
ENV TORCHMEM_SHIM=/opt/libtorch/lib/libtorchmem.so \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HOME=/tmp
USER 65532:65532
EXPOSE 8000 8001
ENTRYPOINT ["torchmem"]
# These addresses are not loopback, so the server starts only if TORCHMEM_TOKEN is set.
CMD ["serve", "--models", "/models", "--http", "0.0.0.0:8000", "--grpc", "0.0.0.0:8001"]
