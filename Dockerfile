# The official Redis image, with the module loaded:
#
#   docker build -t cacheguard .
#   docker run --rm -p 127.0.0.1:6379:6379 cacheguard
#
# It uses the shipped redis.conf: 1 GB of memory, and nothing kept on disk.

# Both stages are the same Debian release, so the library matches the server's C library.
FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN make install PREFIX=/usr/local DESTDIR=/out

FROM redis:7.4-bookworm
COPY --from=build /out/ /
# The container's network is the boundary here, as it is for the official image.
CMD ["redis-server", "/usr/local/share/cacheguard/redis.conf", \
     "--loadmodule", "/usr/local/lib/libcacheguard.so", \
     "--bind", "0.0.0.0", "--protected-mode", "no"]
