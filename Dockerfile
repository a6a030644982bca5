# One image for the operator (`run`) and the workers (`worker`).
# BASE is any glibc image with Python 3.11 or newer and its venv module.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
ENV PIP_CONSTRAINT=/src/requirements.txt PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# The lock also pins the development tools, so it serves as constraints. pip stays in this stage.
COPY pyproject.toml requirements.txt ./
RUN python3 -m venv /build \
 && python3 -m venv --without-pip /opt/dm-operator \
 && python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > needed.txt \
 && /build/bin/pip install hatchling \
 && /build/bin/pip --python /opt/dm-operator/bin/python install --only-binary=:all: -r needed.txt
COPY . .
RUN /build/bin/hatchling build --target wheel \
 && /build/bin/pip --python /opt/dm-operator/bin/python install --no-index --no-deps dist/*.whl

FROM ${BASE}
COPY --from=build /opt/dm-operator /opt/dm-operator
ENV PATH=/opt/dm-operator/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
# Kopf asks for the user's name, and a pod may run under any ID.
ENV USER=dm-operator
USER 65532:65532
ENTRYPOINT ["dm-operator"]
CMD ["--help"]
