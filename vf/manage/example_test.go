package manage_test

import (
	"context"
	"fmt"
	"log"

	"hydra/vf"
	"hydra/vf/manage"
)

// This gives ens1 four VFs on VLAN 100, lists them, and deletes them again. It needs root and an SR-IOV NIC.
func Example() {
	ctx := context.Background()
	_, err := manage.Create(ctx, manage.CreateOptions{PF: "ens1", Count: 4, Settings: vf.Settings{VLAN: new(100)}})
	if err != nil {
		log.Fatal(err)
	}
	listing, err := manage.List(ctx, "ens1")
	if err != nil {
		log.Fatal(err)
	}
	for _, made := range listing.PFs[0].VFs {
		fmt.Println(made.Index, made.Address)
	}
	if _, err := manage.Delete(ctx, manage.DeleteOptions{PF: "ens1"}); err != nil {
		log.Fatal(err)
	}
}

// Options that cannot work are refused before the host is touched, with the cause and the fix.
func ExampleCreate_refusal() {
	_, err := manage.Create(context.Background(), manage.CreateOptions{
		Options:  manage.Options{DryRun: true},
		PF:       "ens1",
		Count:    4,
		MACRange: "02:00:00:00:01:00..02:00:00:00:01:01",
	})
	fmt.Println(err)
	// Output:
	// the range holds 2 addresses, and there are to be 4 VFs
	//   fix: widen it
}
