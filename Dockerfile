FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY autoscaler autoscaler
RUN python -m venv /opt/autoscale && /opt/autoscale/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/autoscale /opt/autoscale
ENV PATH=/opt/autoscale/bin:$PATH
# Numeric, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["autoscale"]
CMD ["--help"]
