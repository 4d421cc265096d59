"""Print the secrets that docker-compose.yaml needs, new each time."""

import base64
import secrets

for name in ("ADMIN_PASSWORD", "POSTGRES_PASSWORD", "STORE_SECRET", "RAY_AUTH_TOKEN", "API_SECRET", "JWT_SECRET"):
    print(f"{name}={secrets.token_hex(32 if name == 'JWT_SECRET' else 16)}")
print(f"FERNET_KEY={base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()}")
