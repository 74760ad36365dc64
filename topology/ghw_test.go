package topology_test

import (
	"log/slog"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/jaypipes/ghw"

	"hydra/internal/base/sysfs"
	"hydra/internal/fakehost"
)

// sharedFacts is what both hydra and ghw read of a PCI function. A fact that is absent is "".
type sharedFacts struct{ Parent, NUMANode, Driver, IOMMUGroup string }

func factsFromHydra(t *testing.T, root string) map[string]sharedFacts {
	t.Helper()
	byAddress := map[string]sharedFacts{}
	for _, device := range read(t, sysfs.Dir(root)).Devices {
		facts := sharedFacts{Driver: device.Driver}
		if device.Parent != nil {
			facts.Parent = device.Parent.Address
		}
		if device.NUMANode != nil {
			facts.NUMANode = strconv.Itoa(*device.NUMANode)
		}
		if device.IOMMUGroup != nil {
			facts.IOMMUGroup = strconv.Itoa(*device.IOMMUGroup)
		}
		byAddress[device.Address] = facts
	}
	return byAddress
}

func factsFromGhw(t *testing.T, root string) map[string]sharedFacts {
	t.Helper()
	info, err := ghw.PCI(ghw.WithChroot(root), ghw.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil || len(info.Devices) == 0 {
		t.Fatalf("ghw found no devices: %v", err)
	}
	byAddress := map[string]sharedFacts{}
	for _, device := range info.Devices {
		facts := sharedFacts{Parent: device.ParentAddress, Driver: device.Driver, IOMMUGroup: device.IOMMUGroup}
		if device.Node != nil {
			facts.NUMANode = strconv.Itoa(device.Node.ID)
		}
		byAddress[device.Address] = facts
	}
	return byAddress
}

func TestReadAgreesWithGhw(t *testing.T) {
	// This host has nested switches, a card of two functions, a device without a driver, and no NUMA node for any.
	unusual := fakehost.New(2)
	inner := unusual.RootComplex(1, 0x40, -1).Port().Switch().Port().Switch()
	inner.Port().Add(fakehost.A100).AddFunction(fakehost.Model{Vendor: 0x10de, Device: 0x22ba, Class: 0x040300})
	inner.Port().Add(fakehost.ConnectX6).WithVFs(3).VFs[1].Bind("vfio-pci")

	for name, fake := range map[string]*fakehost.Host{
		"two GPUs": fakehost.TwoGPUs(),
		"rails":    fakehost.Rails(4, 9, false),
		"unusual":  unusual,
	} {
		root := t.TempDir()
		// ghw needs a pci.ids, though no names are compared.
		fake.Set("pci.ids", "# empty")
		t.Setenv("PCIDB_PATH", filepath.Join(root, "pci.ids"))
		if err := fake.Save(root); err != nil {
			t.Fatal(err)
		}
		expect(t, name, factsFromHydra(t, root), factsFromGhw(t, root))
	}
}
