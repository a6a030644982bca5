# A tag such as v0.1.0 publishes the image and both charts under the repository's owner.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml
    with: {full: true}

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check the tag against the project's version
        id: release
        run: |
          version=$(yq .version charts/dm-operator/Chart.yaml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the version is $version."
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_OUTPUT"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ steps.release.outputs.registry }}/dm-operator:${{ steps.release.outputs.version }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - uses: azure/setup-helm@v4
        with: {version: v4.2.0}
      - name: Publish the charts, pointing at that image
        env:
          REGISTRY: ${{ steps.release.outputs.registry }}
        run: |
          yq -i '.image.repository = strenv(REGISTRY) + "/dm-operator"' charts/dm-operator/values.yaml
          helm package charts/* --destination dist
          for chart in dist/*.tgz; do helm push "$chart" "oci://$REGISTRY/charts"; done
