# Retinue with your team in /app. See docs/guides/containers.md.
FROM python:3.13-slim

ARG EXTRAS=server,postgres,temporal
COPY pyproject.toml constraints.txt README.md LICENSE /tmp/retinue/
COPY src /tmp/retinue/src
RUN pip install --no-cache-dir --constraint /tmp/retinue/constraints.txt "/tmp/retinue[$EXTRAS]" && rm -r /tmp/retinue

RUN useradd --create-home --uid 1000 retinue && install -d -o retinue /data
ARG TEAM=examples/support
COPY $TEAM /app

USER 1000
WORKDIR /app
ENV RETINUE_DB=/data/runs.db PYTHONUNBUFFERED=1
EXPOSE 8000
ENTRYPOINT ["retinue"]
CMD ["serve", "desk.py:desk", "--host", "0.0.0.0", "--log-format", "json"]
