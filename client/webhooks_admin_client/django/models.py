from django.db import models

from ..outbox.table import TABLE_NAME


class OutboxRow(models.Model):
    """An event that the service has not accepted yet. The SQLAlchemy outbox has the same columns."""

    id = models.BigAutoField(primary_key=True)
    created_at = models.BigIntegerField()
    state = models.CharField(max_length=16)
    tenant = models.TextField()
    event_type = models.TextField()
    payload = models.BinaryField()
    size = models.IntegerField()
    tags = models.JSONField()
    ordering_key = models.TextField(null=True)
    idempotency_key = models.TextField()
    traceparent = models.TextField(null=True)
    batch = models.CharField(max_length=32, null=True)
    refusal = models.TextField(null=True)
    lock_name = models.CharField(max_length=64, null=True)

    class Meta:
        db_table = TABLE_NAME
        indexes = (models.Index(fields=["state", "id"], name=f"{TABLE_NAME}_state"),)
        constraints = (models.UniqueConstraint(fields=["lock_name"], name=f"{TABLE_NAME}_lock"),)
