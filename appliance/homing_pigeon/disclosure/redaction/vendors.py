"""The tokens that start with a vendor's prefix. To add a vendor, add a row."""

from typing import NamedTuple

HEX = "0-9a-fA-F"
UPPER = "A-Z0-9"
ALNUM = "A-Za-z0-9"
WORD = "A-Za-z0-9_-"
DOTTED = "A-Za-z0-9_.-"
PADDED = "A-Za-z0-9_=-"
BASE64 = "A-Za-z0-9+/=_-"


class TokenFormat(NamedTuple):
    family: str
    prefixes: str  # parted by spaces
    alphabet: str  # of what follows the prefix, as the inside of a character class
    shortest: int
    usual: int = 0  # the length after the prefix, if that is fixed. It tells where a wrapped token ends


def _each(template: str, parts: str) -> str:
    return " ".join(template.format(part) for part in parts.split())


_ROWS: dict[str, list[tuple[str, str, int] | tuple[str, str, int, int]]] = {
    # Clouds and hosting
    "aws_key": [("AKIA ASIA ABIA ACCA", UPPER, 16, 16), ("ABSK bedrock-api-key-", BASE64, 80)],
    "google_key": [("AIza", WORD, 35, 35), ("ya29.", DOTTED, 20), ("GOCSPX-", WORD, 20, 28), ("1//0", WORD, 40)],
    "alibaba_key": [("LTAI", ALNUM, 12, 20)],
    "yandex_key": [("AQVN", WORD, 35, 38)],
    "digitalocean_token": [("dop_v1_ doo_v1_ dor_v1_", HEX, 64, 64)],
    "fly_token": [("fm1_ fm2_ fm1a_ fm1r_ fm2a_ fm2r_", BASE64, 60), ("fo1_", WORD, 43, 43)],
    "cloudflare_key": [("v1.0-", HEX + "-", 160, 171)],
    "heroku_key": [("HRKU-", WORD, 32)],
    "netlify_token": [("nfp_ nfc_ nfo_ nfu_", ALNUM, 32, 36)],
    "vercel_token": [("vcp_ vck_ vca_ vci_ vcr_", ALNUM, 24), ("vercel_blob_rw_", WORD, 24)],
    "render_key": [("rnd_", ALNUM, 24, 28)],
    "scalingo_token": [("tk-us-", WORD, 40, 48)],
    "openshift_token": [("sha256~", WORD, 43, 43)],
    "pulumi_token": [("pul-", HEX, 40, 40)],
    "infracost_key": [("ico-", ALNUM, 32, 32)],
    "tailscale_key": [("tskey-", WORD, 22)],
    "defined_networking_key": [("dnkey-", PADDED, 50)],
    # Secret stores
    "vault_token": [("hvs. hvb. hvr.", WORD, 24)],
    "doppler_token": [(_each("dp.{}.", "pt st ct sa scim audit"), DOTTED, 40)],
    "onepassword_token": [("ops_eyJ", BASE64, 60)],
    "private_key": [("AGE-SECRET-KEY-1", UPPER, 58, 58)],
    # Forges, builds and packages
    "github_token": [(_each("gh{}_", "p o u s r"), ALNUM, 30, 36), ("github_pat_", ALNUM + "_", 22, 82)],
    "gitlab_token": [
        (_each("gl{}-", "pat ptt dt rt rtr cbt oas agent ft ffct imt soat wt"), WORD, 20, 20),
        ("GR1348941", WORD, 20, 20),
        ("_gitlab_session=", ALNUM, 32, 32),
    ],
    "atlassian_token": [("ATATT3 ATCTT3 ATBB", PADDED, 28), ("BBDC-", BASE64, 32)],
    "sourcegraph_token": [("sgp_", ALNUM + "_", 40)],
    "circleci_token": [("CCIPAT_ CCIPRJ_", WORD, 40)],
    "buildkite_token": [("bkua_ bkct_ bkaa_", DOTTED, 40)],
    "octopus_key": [("API-", UPPER, 26)],
    "sonar_token": [("squ_ sqp_ sqa_", ALNUM, 40, 40)],
    "prefect_key": [("pnu_ pnb_", ALNUM, 36, 36)],
    "npm_token": [("npm_", ALNUM, 36, 36)],
    "pypi_token": [("pypi-Ag", WORD, 30)],
    "rubygems_token": [("rubygems_", HEX, 48, 48)],
    "nuget_key": [("oy2", ALNUM, 43, 43)],
    "clojars_token": [("CLOJARS_", ALNUM, 60, 60)],
    "artifactory_token": [("AKCp cmVmdGtu", ALNUM, 50)],
    "docker_token": [("dckr_pat_ dckr_oat_", WORD, 20)],
    # Data and monitoring
    "databricks_token": [("dapi", HEX, 32, 32)],
    "planetscale_token": [(_each("pscale_{}_", "pw tkn oauth"), "A-Za-z0-9_.=-", 32)],
    "supabase_key": [("sbp_", ALNUM + "_", 40), ("sb_secret_", WORD, 24)],
    "clickhouse_key": [("4b1d", ALNUM, 38, 38)],
    "aiven_password": [("AVNS_", WORD, 16)],
    "grafana_token": [("glc_", BASE64, 32), ("glsa_", ALNUM + "_", 40, 41), ("eyJrIjoi", BASE64, 60)],
    "newrelic_key": [(_each("NR{}-", "AK JS II IQ AA RA"), WORD, 19)],
    "dynatrace_token": [("dt0c01. dt0s01. dt0s02. dt0s16.", DOTTED, 60, 89)],
    "sentry_token": [("sntrys_ sntryu_ sntrya_", BASE64, 40)],
    "posthog_key": [("phx_", ALNUM, 40)],
    # Chat and mail
    "slack_token": [(_each("xox{}-", "a b c d e o p r s") + " xapp- xoxe.xoxb- xoxe.xoxp-", "A-Za-z0-9-", 10)],
    "sendgrid_key": [("SG.", "A-Za-z0-9_.=-", 66, 66)],
    "brevo_key": [("xkeysib- xsmtpsib-", WORD, 64, 81)],
    "twilio_key": [("SK", HEX, 32, 32)],
    "facebook_token": [("EAAM EAAC EAAG EAAB", ALNUM, 90)],
    # Shops, payments and shipping
    "stripe_key": [("sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_", ALNUM, 10), ("whsec_", ALNUM + "+/", 24)],
    "shopify_token": [(_each("shp{}_", "at ca pa ss ua"), HEX, 32, 32)],
    "square_token": [("sq0atp- sq0csp-", WORD, 22), ("EAAA", WORD, 60, 60)],
    "flutterwave_key": [("FLWSECK- FLWSECK_TEST-", WORD, 12)],
    "plaid_token": [(_each("access-{}-", "sandbox development production"), HEX + "-", 36, 36)],
    "duffel_token": [("duffel_test_ duffel_live_", PADDED, 40, 43)],
    "easypost_key": [("EZAK EZTK", ALNUM, 54, 54)],
    "shippo_token": [("shippo_live_ shippo_test_", HEX, 40, 40)],
    # AI providers
    "anthropic_key": [("sk-ant-", WORD, 20, 101)],
    "openai_key": [(_each("sk-{}-", "proj svcacct admin or-v1 None"), WORD, 20, 156), ("sk-", ALNUM, 32, 48)],
    "huggingface_token": [("hf_ api_org_", ALNUM, 34, 34)],
    "ai_provider_key": [("gsk_ xai- pplx- r8_ csk-", ALNUM, 37), ("nvapi- lsv2_pt_ lsv2_sk_ pcsk_ tvly-", WORD, 32)],
    # Other services
    "linear_key": [("lin_api_ lin_oauth_", ALNUM, 32, 40)],
    "notion_token": [("ntn_", ALNUM, 40, 46), ("secret_", ALNUM, 43, 43)],
    "postman_key": [("PMAK-", HEX + "-", 50, 59)],
    "settlemint_token": [("sm_pat_ sm_aat_ sm_sat_", ALNUM, 20, 20)],
    "figma_token": [("figd_", WORD, 36)],
    "adobe_secret": [("p8e-", WORD, 32, 32)],
    "frameio_token": [("fio-u-", PADDED, 60, 64)],
    "contentful_token": [("CFPAT-", WORD, 40, 43)],
    "hubspot_token": [("pat-na1- pat-na2- pat-eu1-", HEX + "-", 36, 36)],
    "typeform_token": [("tfp_", "A-Za-z0-9_.=-", 40)],
    "readme_key": [("rdme_", ALNUM, 60, 70)],
    "dropbox_token": [("sl.", "A-Za-z0-9_.=-", 120)],
    "mapbox_token": [("sk.eyJ", DOTTED, 40)],
    "intra42_secret": [("s-s4t2ud- s-s4t2af-", HEX, 64, 64)],
    "jwt": [("eyJ", DOTTED, 10), ("ZXlK", BASE64, 80)],  # the second is a JWT that was encoded once more
}

BY_PREFIX = {
    prefix.encode(): TokenFormat(family, *row)
    for family, rows in _ROWS.items()
    for row in rows
    for prefix in row[0].split()
}
