# pigeon-deploy trusts this file's path and the tag: both are part of the signer's identity.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  wheel:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" appliance/homing_pigeon/__init__.py
      - name: Build the wheel, and install it to list what it brings
        run: |
          python3 -m venv installed
          installed/bin/pip wheel --no-deps --wheel-dir dist .
          installed/bin/pip install dist/*.whl
      - uses: anchore/sbom-action@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
        with:
          path: installed
          output-file: dist/wheel.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: wheel
          path: dist

  image:
    needs: wheel
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - name: Build and save the image
        run: |
          command -v podman || { sudo apt-get update && sudo apt-get install -y podman; }
          podman build --format docker --iidfile "$RUNNER_TEMP/id" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --build-arg "VERSION=${GITHUB_REF_NAME#v}" --build-arg "REVISION=$GITHUB_SHA" .
          podman save --output "$RUNNER_TEMP/image.tar" "$(cat "$RUNNER_TEMP/id")"
          mkdir dist
          gzip --no-name <"$RUNNER_TEMP/image.tar" >"dist/image-$ARCHITECTURE.tar.gz"
      - uses: anchore/sbom-action@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
        with:
          image: docker-archive:${{ runner.temp }}/image.tar
          output-file: dist/image-${{ matrix.architecture }}.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Push it, for Fly to pull by digest
        env:
          TOKEN: ${{ github.token }}
        run: |
          repository="ghcr.io/${GITHUB_REPOSITORY,,}"
          podman login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          podman push --digestfile "$RUNNER_TEMP/digest" "$(cat "$RUNNER_TEMP/id")" \
            "$repository:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
          echo "$repository@$(cat "$RUNNER_TEMP/digest")" >"dist/image-$ARCHITECTURE.ref"
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: image-${{ matrix.architecture }}
          path: dist

  # Installs nothing, so that no third party's code runs beside the signing identity.
  sign:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
      attestations: write
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          path: dist
          merge-multiple: true
      - run: python3 .github/write_manifest.py dist "${GITHUB_REF_NAME#v}"
      - id: provenance
        uses: actions/attest-build-provenance@977bb373ede98d70efdf65b84cb5f73e068dcc2a # v3.0.0
        with:
          subject-path: dist/*
      - env:
          BUNDLE: ${{ steps.provenance.outputs.bundle-path }}
        run: cp "$BUNDLE" dist/release.sigstore.json
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: signed
          path: dist

  verify:
    needs: sign
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: signed
          path: dist
      - name: Verify it as its users will
        run: |
          python3 -m venv installed
          installed/bin/pip install "$(echo dist/*.whl)[deploy]"
          for file in dist/release.json dist/*.whl dist/*.tar.gz dist/*.spdx.json; do
            installed/bin/pigeon-deploy verify "$file" --bundle dist/release.sigstore.json \
              --identity "https://github.com/$GITHUB_REPOSITORY/.github/workflows/release.yml@$GITHUB_REF" \
              --issuer https://token.actions.githubusercontent.com
          done

  publish:
    needs: verify
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: signed
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          prerelease=true
          if [[ $GITHUB_REF_NAME =~ ^v[0-9.]+$ ]]; then prerelease=false; fi
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" \
            --verify-tag --generate-notes --prerelease="$prerelease"
