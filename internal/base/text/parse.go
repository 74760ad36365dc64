package text

import (
	"fmt"
	"strconv"
	"strings"
)

// Between returns a parser of whole decimal numbers from least to most.
func Between(least, most int) func(string) (int, error) {
	return func(s string) (int, error) {
		number, err := strconv.Atoi(strings.TrimSpace(s))
		if err != nil || number < least || number > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return number, nil
	}
}

// ParseSwitch reads on, off and their usual synonyms.
func ParseSwitch(s string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "on", "yes", "y", "true", "1":
		return true, nil
	case "off", "no", "n", "false", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither on nor off", s)
}
