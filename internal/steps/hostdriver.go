package steps

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"

	"hydra/internal/journal"
	"hydra/internal/poll"
	"hydra/internal/problem"
	"hydra/vf"
)

type boundValue struct {
	Bound bool `json:"bound"`
}

// HostDriver lets the host's own driver have a VF that has none.
func HostDriver(function, name string) journal.Step {
	return step(KindHostDriver, function, "bind "+name+" to the host's driver", "unbind "+name, journal.ValueOf(boundValue{}), journal.ValueOf(boundValue{true}))
}

func readHostDriver(ctx context.Context, function string) (boundValue, error) {
	binding, err := readDriver(ctx, function)
	return boundValue{binding.Driver != "" && !vf.IsVFIO(binding.Driver)}, err
}

func writeHostDriver(ctx context.Context, function string, want boundValue, _ any) error {
	if !want.Bound {
		return writeDriver(ctx, function, vf.Binding{}, nil)
	}
	address, err := resolve(function)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	// udev may not have loaded the module yet.
	alias, _ := os.ReadFile("/sys/bus/pci/devices/" + address + "/modalias")
	modules, _ := exec.CommandContext(ctx, "modprobe", "--resolve-alias", strings.TrimSpace(string(alias))).Output()
	for module := range strings.FieldsSeq(string(modules)) {
		_ = exec.CommandContext(ctx, "modprobe", "--", module).Run() // the wait below tells
	}
	if err := vf.Probe(address); err != nil {
		return err
	}
	err = poll.Until(ctx, 30*time.Second, func() (bool, error) { _, _, err := vf.Netdev(address); return err == nil, nil })
	if errors.Is(err, poll.ErrTimeout) {
		return problem.New("no driver made an interface for "+address, "see `dmesg`, and install the modules of the running kernel")
	}
	// udev cannot rename an interface once it is up.
	_ = exec.CommandContext(ctx, "udevadm", "settle", "--timeout=30").Run()
	return err
}
