package software

import (
	"context"
	"encoding/json"
	"log/slog"
	"os/exec"
	"time"

	"hydra/gpudirect"
	"hydra/topology"
)

// NVMLCommand is the hidden command with which hydra prints gpudirect.ReadNVML's facts as JSON.
const NVMLCommand = "internal-nvml"

// AskNVML asks NVIDIA's library about this machine's GPUs. It runs the hydra binary at program
// for that, so that a crash or a hang of the library only makes the facts unknown.
func AskNVML(ctx context.Context, program string, hardware *topology.Host, timeout time.Duration) gpudirect.NVMLFacts {
	var addresses []string
	for _, gpu := range hardware.GPUs() {
		// Asking about another GPU would load the driver, which may then take a GPU that is meant for a VM.
		if gpu.Driver == "nvidia" {
			addresses = append(addresses, gpu.Address)
		}
	}
	switch {
	case len(addresses) == 0:
		return gpudirect.NVMLFacts{Unknown: "no GPU has NVIDIA's driver"}
	case program == "":
		return gpudirect.NVMLFacts{Unknown: "not asked"}
	}
	return nvmlFrom(ctx, timeout, append([]string{program, NVMLCommand}, addresses...)...)
}

// nvmlFrom returns the facts that a command prints.
func nvmlFrom(ctx context.Context, timeout time.Duration, command ...string) gpudirect.NVMLFacts {
	slog.Debug("ask NVML in a child", "timeout", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer := make(chan gpudirect.NVMLFacts, 1)
	// A process that is stuck in the driver outlives even SIGKILL, so it is not waited for.
	go func() {
		var facts gpudirect.NVMLFacts
		output, err := exec.CommandContext(ctx, command[0], command[1:]...).Output()
		if err != nil || json.Unmarshal(output, &facts) != nil {
			facts = gpudirect.NVMLFacts{Unknown: "NVML crashed when it was asked"}
		}
		answer <- facts
	}()
	select {
	case facts := <-answer:
		if ctx.Err() == nil {
			return facts
		}
	case <-ctx.Done():
	}
	return gpudirect.NVMLFacts{Unknown: "the NVIDIA driver did not answer within " + timeout.String()}
}
