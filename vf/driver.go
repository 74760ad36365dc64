package vf

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"time"

	"hydra/internal/base/problem"
)

// Binding is the driver of a PCI function.
type Binding struct {
	// Driver is empty when none is bound.
	Driver string `json:"driver"`
	// Override is the only driver that may bind, or empty for any.
	Override string `json:"override"`
}

// ReadBinding returns the binding of any PCI function.
func ReadBinding(address string) (Binding, error) {
	override, err := readAttribute(devicePath(address, "driver_override"))
	if override == "(null)" {
		override = ""
	}
	return Binding{Driver: linkName(devicePath(address, "driver")), Override: override}, err
}

// Bind gives any PCI function the wanted binding, loading the driver's module if need be.
//
// It takes no lock, runs no guard and keeps no journal. It will unbind the NIC that you are logged in
// through. [hydra/vf/manage] is the safe way to set up VFs, and [hydra/vm/hotplug.Attach] to give a function
// to a guest.
func Bind(ctx context.Context, address string, want Binding) error {
	have, err := ReadBinding(address)
	if err != nil {
		return err
	}
	if have.Driver != want.Driver {
		if err := rebind(ctx, address, want.Driver); err != nil {
			return err
		}
	}
	return writeAttribute(devicePath(address, "driver_override"), want.Override)
}

func rebind(ctx context.Context, address, driver string) error {
	if err := refuseIfOpen(address); err != nil {
		return err
	}
	if _, err := os.Stat("/sys/bus/pci/drivers/" + driver); err != nil {
		if err := loadModule(ctx, driver); err != nil {
			return problem.New(fmt.Sprintf("cannot load the driver %s: %v", driver, err), "install the modules of the running kernel")
		}
	}
	// The override comes first, so that no other driver slips in after the unbind.
	if err := writeAttribute(devicePath(address, "driver_override"), driver); err != nil {
		return err
	}
	if err := unbind(ctx, address); err != nil {
		return err
	}
	if driver == "" {
		return nil
	}
	if err := Probe(address); err != nil {
		return err
	}
	if linkName(devicePath(address, "driver")) != driver {
		return problem.New(fmt.Sprintf("%s did not bind to %s", driver, address), "see its reason in `dmesg`")
	}
	return nil
}

// unbind detaches a function from its driver, if it has one. A driver that is still loading, as when udev has
// just seen new VFs, has no unbind file until it has probed all its devices, so unbind waits for the file.
func unbind(ctx context.Context, address string) error {
	for deadline := time.Now().Add(2 * time.Minute); ; {
		driver := linkName(devicePath(address, "driver"))
		if driver == "" {
			return nil
		}
		if err := writeAttribute(devicePath(address, "driver", "unbind"), address); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if time.Now().After(deadline) {
			return problem.New(fmt.Sprintf("the driver %s has no way to let go of %s", driver, address),
				"see in `dmesg` whether it has finished loading")
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Rebind unbinds a function's host driver and binds it again, so that the driver reads a new identity. It
// leaves a function that is unbound or on VFIO alone.
//
// It takes no lock, runs no guard and keeps no journal. [hydra/vf/manage.Set] is the safe way to change a
// VF's identity.
func Rebind(ctx context.Context, address string) error {
	have, err := ReadBinding(address)
	if err != nil || have.Driver == "" || IsVFIO(have.Driver) {
		return err
	}
	return errors.Join(rebind(ctx, address, have.Driver), writeAttribute(devicePath(address, "driver_override"), have.Override))
}

func loadModule(ctx context.Context, name string) error {
	if _, err := os.Stat("/sys/module/" + name); err == nil {
		return nil
	}
	slog.Debug("load module", "name", name)
	output, err := exec.CommandContext(ctx, "modprobe", "--", name).CombinedOutput()
	if err != nil && len(output) > 0 {
		return errors.New(strings.TrimSpace(string(output)))
	}
	return err
}

// Probe offers a function to the loaded drivers. It succeeds even if none binds.
//
// It takes no lock, runs no guard and keeps no journal. [hydra/vf/manage] is the safe way to set up VFs.
func Probe(address string) error { return writeAttribute("/sys/bus/pci/drivers_probe", address) }
