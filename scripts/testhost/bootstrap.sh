# shellcheck shell=bash
# How every recipe gets its Debian system. Sourced, as root.

# bootstrap RELEASE TREE PACKAGES [MMDEBSTRAP-OPTION...]
bootstrap() {
	local release=$1 tree=$2 packages=$3 keyring=${HYDRA_RIG_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}
	shift 3
	mmdebstrap --variant=apt --include="$packages" --keyring="$keyring" \
		--dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--aptopt='Acquire::Retries "3"' \
		"$@" "$release" "$tree" ${HYDRA_RIG_MIRROR:+"$HYDRA_RIG_MIRROR"}
	rm -f "$tree/etc/resolv.conf" "$tree/etc/hostname"
}
