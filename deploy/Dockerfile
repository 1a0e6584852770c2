# Never built or run by this project's tests. From the top of the checkout:
#   docker build -f deploy/Dockerfile -t lockgroove .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY schemas schemas
COPY streams streams
# The lock file has the development tools too, so only its versions are taken.
RUN sed -n 's/^\([a-z].*\) \\$/\1/p' requirements.lock > constraints.txt \
    && python -m venv /opt/lockgroove \
    && /opt/lockgroove/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/lockgroove /opt/lockgroove
RUN useradd --uid 10001 --create-home lockgroove && install -d -o lockgroove /var/lib/lockgroove
USER 10001
ENV PATH=/opt/lockgroove/bin:$PATH LOCKGROOVE_DATA_DIR=/var/lib/lockgroove
VOLUME /var/lib/lockgroove
ENTRYPOINT ["lockgroove"]
CMD ["worker", "--json"]
