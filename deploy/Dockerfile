# Build the image from the root of the checkout: docker build -f deploy/Dockerfile -t webhooks-admin .
FROM python:3.11-slim AS build
WORKDIR /source
COPY setup.py pyproject.toml README.md LICENSE ./
COPY webhooks_admin webhooks_admin
COPY migrations migrations
COPY static static
COPY templates templates
RUN python -m venv /opt/webhooks-admin && /opt/webhooks-admin/bin/pip install --no-cache-dir '.[otel]'

FROM python:3.11-slim
COPY --from=build /opt/webhooks-admin /opt/webhooks-admin
RUN useradd --uid 10001 --create-home --home-dir /var/lib/webhooks-admin webhooks
ENV PATH=/opt/webhooks-admin/bin:$PATH PYTHONUNBUFFERED=1 WEBHOOKS_DATA_DIR=/var/lib/webhooks-admin/data
USER 10001
WORKDIR /var/lib/webhooks-admin
VOLUME /var/lib/webhooks-admin
EXPOSE 6543
CMD ["webhooks-admin", "run", "--listen", "0.0.0.0:6543"]
