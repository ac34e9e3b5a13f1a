package handlers

import (
	"encoding/json"
	"errors"
	"mime"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pgdue/pgdue/scheduler"
)

const (
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
)

// bodyFunc builds what a delivery carries.
type bodyFunc func(*scheduler.Delivery) ([]byte, error)

// bodyFor chooses the body for a handler's raw_body and content type.
func bodyFor(raw bool, contentType string) bodyFunc {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	switch {
	case !raw:
		return func(d *scheduler.Delivery) ([]byte, error) { return envelope(d), nil }
	case strings.HasSuffix(mediaType, "json"):
		return func(d *scheduler.Delivery) ([]byte, error) { return data(d), nil }
	case mediaType == formType:
		return formBody
	default:
		return func(d *scheduler.Delivery) ([]byte, error) { return []byte(plainText(data(d))), nil }
	}
}

// envelope is the standard body. Data and Cause are copied as Postgres wrote them, so that numbers
// keep every digit.
func envelope(d *scheduler.Delivery) []byte {
	body := make([]byte, 0, 192+len(d.Handler)+len(d.Data)+len(d.Cause))
	body = appendString(append(body, `{"type":`...), &d.Handler)
	body = d.Timestamp.UTC().AppendFormat(append(body, `,"timestamp":"`...), time.RFC3339Nano)
	body = strconv.AppendInt(append(body, `","task_id":"`...), d.TaskID, 10)
	body = appendString(append(body, `","key":`...), d.Key)
	body = strconv.AppendInt(append(body, `,"attempt":`...), int64(d.Attempt), 10)
	body = append(append(body, `,"data":`...), data(d)...)
	if len(d.Cause) > 0 {
		body = append(append(body, `,"cause":`...), d.Cause...)
	}
	return append(body, '}')
}

func appendString(body []byte, text *string) []byte {
	quoted, _ := json.Marshal(text) //nolint:errchkjson // Every string has an encoding.
	return append(body, quoted...)
}

// data returns Data, or JSON's null where the expression gave SQL's.
func data(d *scheduler.Delivery) json.RawMessage {
	if len(d.Data) == 0 {
		return json.RawMessage("null")
	}
	return d.Data
}

// formBody encodes an object as an HTML form would. An array repeats its field; null omits it.
func formBody(d *scheduler.Delivery) ([]byte, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data(d), &fields) != nil || fields == nil {
		return nil, scheduler.Dead(errors.New("data must be a JSON object to be sent as " + formType))
	}
	form := url.Values{}
	for name, field := range fields {
		var values []json.RawMessage
		if json.Unmarshal(field, &values) != nil {
			values = []json.RawMessage{field}
		}
		for _, value := range values {
			form.Add(name, plainText(value))
		}
	}
	return []byte(form.Encode()), nil
}

// plainText gives a JSON string without its quotes, null as nothing, and any other value as it is.
func plainText(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
