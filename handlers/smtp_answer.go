package handlers

import (
	"errors"
	"fmt"
	"net/textproto"
	"regexp"

	"github.com/pgdue/pgdue/scheduler"
)

const replyLoginRequired = 530

// Many servers keep their objections to a client or a sender until a later step, so the step alone
// does not tell whose fault a 5xx reply is. These match a reply's code and text, which may start
// with a status of RFC 3463.
var (
	badSender  = regexp.MustCompile(`^5.. 5\.1\.[78]\b`)
	badMailbox = regexp.MustCompile(`^5.. 5\.(1\.([1-6]|10)|2\.[1-4])\b`)
	noSuchUser = regexp.MustCompile(`(?i)no such (user|mailbox|recipient)|unknown (user|recipient)|user unknown`)
	// Servers call an unknown sender an unknown user too.
	ofSender = regexp.MustCompile(`(?i)sender (address|verif)`)
	// A refusal of these kinds may hold for one task or for all. Were it dead, a fault of the server
	// would end every task; were it a problem, one task would hold up the rest. So it is retried.
	againstUs = regexp.MustCompile(`^5.. 5\.(4\.5|5\.3|7\.\d\d)|` +
		`(?i)\b(relay|rcpthosts|(un)?authenticat|sender|send ?as\b|helo\b|client host|not verified|too many recipients)`)
	// An address or a host name in a reply may hold any of those words.
	echoedName = regexp.MustCompile(`[\pL\pN._+-]*(@|\pL\.\pL)[\pL\pN._+@-]*`)
)

// smtpAnswer decides what a failure at one step of a transaction means for the task.
func smtpAnswer(step smtpStep, err error) error {
	refused, found := errors.AsType[*textproto.Error](err)
	if !found || refused.Code/100 != 5 {
		return err
	}
	switch reply := fmt.Sprint(refused.Code, " ", echoedName.ReplaceAllString(refused.Msg, "")); {
	case refused.Code == replyLoginRequired:
		return scheduler.Problem(fmt.Errorf("%w; check the login in PGDUE_SMTP_URL", err))
	case step == stepMail || badSender.MatchString(reply):
		return scheduler.Problem(err)
	case badMailbox.MatchString(reply) || noSuchUser.MatchString(reply) && !ofSender.MatchString(reply):
		return scheduler.Dead(err)
	case step == stepData || againstUs.MatchString(reply):
		return err
	default:
		return scheduler.Dead(err)
	}
}

// replyCode returns the code with which the server refused, or 0 for any other error.
func replyCode(err error) int {
	if reply, found := errors.AsType[*textproto.Error](err); found {
		return reply.Code
	}
	return 0
}
