# From the top of the repository: docker build -f deploy/docker/Dockerfile -t streamxml .
FROM python:3.11-slim AS build
COPY pyproject.toml README.md /src/
COPY streamxml /src/streamxml
RUN python -m venv /opt/streamxml \
    && /opt/streamxml/bin/pip install --no-cache-dir "/src[confluent,s3]"

FROM python:3.11-slim
# Kernels are compiled for a class of processor, so that they run on other machines than the
# builder. On Arm, or on x86 without AVX2, build with --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV PATH=/opt/streamxml/bin:$PATH \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    XDG_CACHE_HOME=/tmp/cache \
    STREAMXML_METRICS_ADDR=0.0.0.0:9464
COPY --from=build /opt/streamxml /opt/streamxml
COPY deploy/docker/compile_kernels.py deploy/docker/entrypoint /opt/streamxml/
RUN NUMBA_CACHE_DIR=/opt/streamxml/kernels python /opt/streamxml/compile_kernels.py \
    && chmod -R a+rX /opt/streamxml/kernels \
    && useradd --uid 10001 --no-create-home streamxml \
    && install -d -o streamxml -g streamxml /state
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["/opt/streamxml/entrypoint"]
CMD ["--help"]
