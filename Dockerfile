# The official Redis image, with the module loaded:
#
#   docker build -t cacheguard .
#   docker run --rm -p 127.0.0.1:6379:6379 cacheguard
#
# It uses the shipped redis.conf: 1 GB of memory, and nothing kept on disk. Options after the image's
# name (--maxmemory 4gb) change that, and the path of a .conf file replaces it.

# Both stages are the same Debian release, so the library matches the server's C library.
FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN make install PREFIX=/usr/local DESTDIR=/out

FROM redis:7.4-bookworm
COPY --from=build /out/ /
COPY scripts/docker-entrypoint /usr/local/bin/cacheguard-entrypoint
ENTRYPOINT ["cacheguard-entrypoint"]
CMD ["redis-server"]
