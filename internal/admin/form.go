package admin

import (
	"net/http"
	"strconv"
	"strings"
)

// handlerNamed returns the handler that a field of the form means, or nothing if the field is empty.
func (d *dashboard) handlerNamed(r *http.Request, field string) (string, error) {
	typed := strings.TrimSpace(r.Form.Get(field))
	if typed == "" {
		return "", nil
	}
	names, err := values[string](r.Context(), d.db.reads, "handler_name", args{"typed": typed})
	if err != nil {
		return "", err
	}
	return names[0], nil
}

// filter narrows a list to one handler.
type filter struct {
	Handler string
	Choices []string
	// Tab is kept when the handler changes.
	Tab string
}

func (d *dashboard) filter(r *http.Request) (f filter, err error) {
	if f.Handler, err = d.handlerNamed(r, "handler"); err != nil {
		return f, err
	}
	f.Choices, err = values[string](r.Context(), d.db.reads, "handler_names", nil)
	return f, err
}

// wholeNumber reads a field of the form, which is zero if absent.
func wholeNumber(r *http.Request, field string) (int64, error) {
	if !r.Form.Has(field) {
		return 0, nil
	}
	n, err := strconv.ParseUint(strings.Trim(r.Form.Get(field), " #"), 10, 63)
	if err != nil {
		return 0, badInput("%s is %.40q; give a whole number, such as 42", field, r.Form.Get(field))
	}
	return int64(n), nil
}
