# From the root of the checkout: docker build -f deploy/Dockerfile -t muster:0.1.0 .

FROM debian:12 AS build
WORKDIR /src
COPY scripts/install_packages.sh scripts/packages.txt scripts/
RUN xargs scripts/install_packages.sh < scripts/packages.txt
COPY CMakeLists.txt CMakePresets.json ./
COPY cmake cmake
COPY muster muster
RUN cmake --preset release -DMUSTER_BUILD_TESTS=OFF \
    && cmake --build --preset release \
    && cpack --config build/CPackConfig.cmake -D CPACK_DEB_COMPONENT_INSTALL=ON -B packages

FROM debian:12-slim
# The data set is what `muster train` reads unless it is given --data.
RUN --mount=from=build,source=/src/packages,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends /packages/muster-runtime_*.deb dataset-fashion-mnist \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 10000
ENTRYPOINT ["muster"]
CMD ["--help"]
