# The .deb. packaging/build runs nfpm in the directory where it has laid out one architecture's files.
name: layover
version: ${DEB_VERSION}
version_schema: none
arch: ${DEB_ARCH}
section: net
priority: optional
maintainer: Layover maintainers <maintainers@users.noreply.layover.example>
description: |
  durable MQTT edge gateway
  layover is the MQTT broker of a site whose link to the world comes and goes.
  Devices publish to it. It keeps what they say on disk, and forwards it in
  order to MQTT or HTTP upstreams when the link is there.
depends:
  - adduser
recommends:
  - ca-certificates
deb:
  # Every dpkg reads it, and a Pi Zero unpacks it quickly.
  compression: gzip
scripts:
  postinstall: ../deb/postinst
  preremove: ../deb/prerm
  postremove: ../deb/postrm
contents:
  - { src: layover, dst: /usr/bin/layover }
  - { src: layover.toml, dst: /etc/layover/layover.toml, type: config }
  - { src: layover.service, dst: /lib/systemd/system/layover.service }
  - { src: layover.1.gz, dst: /usr/share/man/man1/layover.1.gz }
  - { src: completions/layover.bash, dst: /usr/share/bash-completion/completions/layover }
  - { src: completions/layover.zsh, dst: /usr/share/zsh/vendor-completions/_layover }
  - { src: completions/layover.fish, dst: /usr/share/fish/vendor_completions.d/layover.fish }
  - { src: docs, dst: /usr/share/doc/layover/docs, type: tree }
  - { src: THIRD-PARTY-LICENSES, dst: /usr/share/doc/layover/THIRD-PARTY-LICENSES }
  - { src: ../deb/copyright, dst: /usr/share/doc/layover/copyright }
  - { src: ../deb/changelog.gz, dst: /usr/share/doc/layover/changelog.gz }
  - { src: ../deb/lintian-overrides, dst: /usr/share/lintian/overrides/layover }
