# From the project's root: docker build -f deploy/Dockerfile -t streamdet .
FROM python:3.15-slim

COPY . /src
# LightGBM needs libgomp. numba knows its sources by their times, which an image keeps only to the second.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -r /var/lib/apt/lists \
    && pip install --no-cache-dir "/src[avro]" \
    && find /usr/local/lib -path "*/streamdet/*.py" -exec touch -d @0 {} + \
    && STREAMDET_CACHE_DIR=/opt/streamdet/kernels python /src/deploy/compile_kernels.py \
    && cp /src/deploy/entrypoint.sh /src/deploy/produce.py /opt/streamdet/ \
    && chmod -R a+rX /opt/streamdet \
    && rm -r /src \
    && useradd --uid 10001 --create-home --home-dir /var/lib/streamdet streamdet

USER 10001
WORKDIR /var/lib/streamdet
ENV STREAMDET_CACHE_DIR=/var/lib/streamdet/kernels
VOLUME /var/lib/streamdet
EXPOSE 9464
ENTRYPOINT ["sh", "/opt/streamdet/entrypoint.sh"]
CMD ["run", "-c", "/etc/streamdet/streamdet.toml"]
