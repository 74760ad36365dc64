package hotplug_test

import (
	"context"
	"fmt"
	"log"

	"hydra/vf"
	"hydra/vf/manage"
	"hydra/vm/hotplug"
)

// This gives the VM train a free VF of ens1, on VLAN 100, and takes it back.
// It needs root, libvirt, and VFs on ens1, which manage.Create makes.
func Example() {
	ctx := context.Background()
	result, err := hotplug.Attach(ctx, hotplug.AttachOptions{VM: "train", Device: "ens1", Settings: vf.Settings{VLAN: new(100)}})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range result.Steps {
		fmt.Println(step.Summary)
	}
	if _, err := hotplug.Detach(ctx, hotplug.DetachOptions{VM: "train", Device: "ens1"}); err != nil {
		log.Fatal(err)
	}
}

// Settings that cannot work are refused before the host is touched.
func ExampleAttach_refusal() {
	_, err := hotplug.Attach(context.Background(), hotplug.AttachOptions{
		Options:  manage.Options{DryRun: true},
		VM:       "train",
		Device:   hotplug.Nearest,
		Settings: vf.Settings{VLAN: new(5000)},
	})
	fmt.Println(err)
	// Output: vlan: "5000" is not a VLAN ID; use 1 to 4094, or 0 for none
}
