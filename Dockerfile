ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python3 -m venv --without-pip /opt/antimode && python3 -m venv /opt/tools
ENV PIP_NO_CACHE_DIR=1 PIP_PYTHON=/opt/antimode/bin/python
COPY requirements.lock .
RUN /opt/tools/bin/pip install -q -r requirements.lock
COPY pyproject.toml README.md ./
COPY service service
COPY client/antimode_client/*.py client/antimode_client/
RUN /opt/tools/bin/pip install -q --no-deps .

FROM ${BASE}
COPY --from=build /opt/antimode /opt/antimode
RUN useradd --uid 10001 --user-group --no-create-home antimode \
    && install -d -o antimode -g antimode /data
USER 10001:10001
WORKDIR /data
# The service refuses this host unless ANTIMODE_TOKEN is set.
ENV PATH=/opt/antimode/bin:$PATH ANTIMODE_HOST=0.0.0.0 ANTIMODE_DATA_DIR=/data PYTHONUNBUFFERED=1
EXPOSE 8347
ENTRYPOINT ["antimode"]
CMD ["serve", "-c", "/etc/antimode/antimode.yaml"]
