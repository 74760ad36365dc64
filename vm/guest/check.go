package guest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/crypto/ssh"

	"hydra/internal/base/text"
)

// ArmouredKey is the first line of an ASCII-armoured PGP key, such as a package repository's.
const ArmouredKey = "-----BEGIN PGP PUBLIC KEY BLOCK-----"

// PublicKeys returns the lines of an authorized_keys file. Its errors never
// repeat the text, which may be a secret.
func PublicKeys(text string) (keys []string, err error) {
	if strings.Contains(text, "PRIVATE KEY") {
		return nil, errors.New("this is a private key; give its .pub file")
	}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil {
			return nil, errors.New("this is not a whole ssh public key; give one line such as `ssh-ed25519 AAAA...`, or a .pub file")
		}
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return nil, errors.New("this key's line is not plain UTF-8 text; remove the comment after the key")
		}
		keys = append(keys, line)
	}
	if keys == nil {
		return nil, errors.New("there is no ssh public key in it; make one with `ssh-keygen`")
	}
	return keys, nil
}

// CheckUserData checks a VM's cloud-init user data. It refuses text that cloud-init would silently ignore,
// and keys that would replace hydra's login.
func CheckUserData(userData string) error {
	starts := func(prefix string) bool { return strings.HasPrefix(userData, prefix) }
	if !utf8.ValidString(userData) {
		return errors.New("this is not UTF-8 text; save it as that")
	}
	if !slices.ContainsFunc([]string{"#cloud-config", "#!", "#include", "#cloud-boothook", "## template: jinja"}, starts) {
		return errors.New("user data must start with `#cloud-config` or, for a script, `#!`")
	}
	if !starts("#cloud-config") {
		return nil
	}
	var config map[string]yaml.Node
	if err := yaml.Unmarshal([]byte(userData), &config); err != nil {
		return fmt.Errorf("the cloud-config is not valid YAML: %s", text.Lines(strings.TrimPrefix(err.Error(), "yaml: ")))
	}
	for _, key := range []string{"user", "ssh_keys"} {
		if _, given := config[key]; given {
			return fmt.Errorf("cloud-init's `%s` would replace what hydra logs in with; "+
				"use the VM's own `user` and `ssh_keys`, or cloud-init's `users`", key)
		}
	}
	return nil
}
