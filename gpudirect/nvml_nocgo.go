//go:build !cgo || !linux

package gpudirect

func askNVML(string, []string) NVMLFacts {
	return NVMLFacts{Unknown: "this build of hydra cannot load NVML; build it on Linux with CGO_ENABLED=1"}
}
