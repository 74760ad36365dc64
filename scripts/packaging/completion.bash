# shellcheck shell=bash disable=SC1090
# Completing runs the command, so it must still be this hydra.
if [[ $(command -v hydra) -ef $(command -v hydra-lab) ]]; then
	source <(hydra completion bash)
fi
