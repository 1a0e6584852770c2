"""What an approver signs, and what becomes of a recovery attempt after a crash."""
