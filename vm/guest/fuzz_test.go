package guest

import (
	"crypto/ed25519"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"slices"
	"strings"
	"testing"
	"unicode"

	"go.yaml.in/yaml/v3"

	"hydra/internal/base/text"
)

func FuzzParseReport(f *testing.F) {
	f.Add("state\tready\t\t\t\ndevice\trxe0\tsoftware\tACTIVE\t\ngid\t1\t0000:0000:0000:0000:0000:ffff:0a09:000a\tRoCE v2\t\n")
	f.Add("state\tworking: CUDA\t\t\t\n" +
		"device\tmlx5_0\thardware\tDOWN\t\n" +
		"gid\t0\tfe80::200:0:0:7\tIB/RoCE v1\t\n" +
		"cloud-init\trunning\t\t\t\n")
	f.Add("device\trxe0\tsoftware\tACTIVE\ngid\t-1\t10.9.0.10\tRoCE v2\n")
	f.Add("state\tfailed: no\x1b[2J\t\t\t\n" +
		"log\ta\tb\t\t\n" +
		"warnings\tc\t\t\t\n" +
		"cloud-init\t" + `{"v1": {"errors": ["\u001b[2J"]}}` + "\t\t\t\n")
	f.Fuzz(func(t *testing.T, output string) {
		report := parseReport(output)
		shown := slices.Concat(report.Log, report.Warnings, []string{report.Failure, report.Working})
		for _, nic := range []Interface{roce, ipoib} {
			port, _ := report.Port(nic)
			shown = append(shown, port.Device)
			if port.GIDIndex < 0 {
				t.Errorf("got %+v", port)
			}
		}
		if all := strings.Join(shown, ""); text.Lines(all) != all || report.SetUp && !strings.Contains(text.Lines(output), "ready") {
			t.Errorf("got %+v", report)
		}
	})
}

// FuzzSetup checks that the keys and user data which are accepted reach cloud-init unchanged.
func FuzzSetup(f *testing.F) {
	key := Key{ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	f.Add("# mine\r\n" + key.authorized() + " it's: \"ada\"\r\n\r\nfrom=\"10.0.0.1\" " + key.authorized())
	f.Add("#cloud-config\nx: &a [git]\npackages: *a\n<<: {runcmd: [ls]}\n")
	f.Add(key.authorized() + " caf\xe9")
	f.Add("#!/bin/sh\necho 'hi'\n")
	f.Fuzz(func(t *testing.T, typed string) {
		keys, keysErr := PublicKeys(typed)
		dataErr := CheckUserData(typed)
		for _, err := range []error{keysErr, dataErr} {
			if err != nil && text.Lines(err.Error()) != err.Error() {
				t.Errorf("%q is not fit for a terminal", err)
			}
		}
		if keysErr == nil {
			var config struct {
				Keys []string `yaml:"ssh_authorized_keys"`
			}
			written, err := Seed{Setup: Setup{User: "ada", SSHKeys: keys}}.cloudConfig(key)
			if err != nil || yaml.Unmarshal([]byte(written), &config) != nil || !slices.Equal(config.Keys[1:], keys) {
				t.Errorf("%q became %q, %v", keys, config.Keys, err)
			}
			if strings.ContainsFunc(strings.Join(keys, ""), func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
				t.Errorf("accepted %q", keys)
			}
		}
		if dataErr == nil {
			written, _ := Seed{Setup: Setup{User: "ada", UserData: typed}}.userData(key)
			if got := firstPart(t, written); got != typed {
				t.Errorf("%q became %q", typed, got)
			}
		}
	})
}

func firstPart(t *testing.T, text string) string {
	t.Helper()
	message, err := mail.ReadMessage(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	_, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	part, err := multipart.NewReader(message.Body, parameters["boundary"]).NextPart()
	if err != nil {
		t.Fatal(err)
	}
	content, _ := io.ReadAll(base64.NewDecoder(base64.StdEncoding, part))
	return string(content)
}
