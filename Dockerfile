# Any image with Rust 1.95, a C compiler and CA certificates will do.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
# The image gets the program, the few libraries that it loads, and the authorities that registries use.
RUN cargo install --locked --path . --profile "$PROFILE" --root /tmp/installed \
    && mkdir /out \
    && cp /tmp/installed/bin/mainstay LICENSE /out/ \
    && cp --parents --dereference $(ldd /out/mainstay | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt /out

FROM scratch
COPY --from=build /out /
USER 65532:65532
ENTRYPOINT ["/mainstay"]
CMD ["run"]
